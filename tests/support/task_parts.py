"""Short ways into the tasks' parts."""

from regraft.tasks import task_named
from regraft.tasks.images.settings import ImageSettings

IMAGES = task_named("images")
QUESTIONS = task_named("qa")


def extract_features(asked, image_size=None, **options):
    return IMAGES.features.extract_features(
        asked, ImageSettings().model_copy(update={"image_size": image_size}), **options
    )
