from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def extract_features(
    records: Input[Dataset],
    backbone: Input[Model],
    features: Output[Dataset],
    image_size: int = 0,
    splits: str = "",
    work: str = "",
    code: str = "",
) -> None:
    """Passes records through the frozen backbone. `splits` is like "train,test"; by default, all."""
    from regraft import progress

    with progress.step("extract_features"):
        from regraft.images import extract

        names = splits.replace(",", " ").split()
        extract.extract_features(records.path, backbone.path, features.path, image_size, names, work=work)
