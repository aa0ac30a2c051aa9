"""An `Objective` for each kind of label."""
