"""Makes a model folder, in the cache, of a token classifier that somebody else trained in Transformers."""

import tempfile

from regraft.checkpoints import locate
from regraft.checkpoints.strip import Inspection
from regraft.errors import RegraftError, join_first
from regraft.evaluation.measures import MICRO_F1
from regraft.settings import CheckpointOptions
from regraft.tasks.entities.backbone import TaggerCheckpoint
from regraft.tasks.entities.data.tags import OUTSIDE, types_in
from regraft.tasks.entities.decoding import Tagging
from regraft.tokens import encoders


def import_checkpoint(inspection: Inspection, name: str, options: CheckpointOptions) -> str:
    """Returns the model folder. Messages call the checkpoint `name`."""

    def write(folder: str) -> dict:
        with tempfile.TemporaryDirectory() as stored:
            encoders.gather(locate.folder_of(inspection.checkpoint), options, stored)
            names = locate.read_json(stored, locate.CONFIG).get("id2label") or {}
            tags = [str(names.get(str(number), f"LABEL_{number}")) for number in range(len(names))]
            if OUTSIDE not in tags:
                raise RegraftError(
                    f"{name} has no tag {OUTSIDE}, so it marks no entities. Its tags are: "
                    f"{join_first(tags) or 'unnamed'}.\nName them under id2label in a copy's "
                    f"{locate.CONFIG}, or train it: regraft run DATA --model {name}"
                )
            checkpoint = TaggerCheckpoint(stored, name, lower_case=options.do_lower_case)
            checkpoint.write_model(checkpoint.model_weights(len(tags)), tags, folder)
        tagging = Tagging(tags=tags, max_seq_length=checkpoint.config.max_tokens, viterbi=False)
        return {"labels": types_in(tags), "network": tagging.model_dump(), "measure": MICRO_F1.name}

    return encoders.imported("entities", inspection.checkpoint, options, write)
