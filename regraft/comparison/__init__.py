"""regraft compare: the gate's paired comparison, between any runs or model folders."""
