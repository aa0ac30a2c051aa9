"""The `Family` protocol and the values that it deals in. Importing this needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import Field

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.spec import Preprocessing
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.errors import RegraftError, join_first
from regraft.storage.documents import Value

# The fast preset's input side, as a share of the weights' own: about a third of the work. A backbone that
# stays frozen gets more, since it cannot learn to make do with less.
_FAST_SIZE = 4 / 7
_FAST_FROZEN_SIZE = 5 / 8


@dataclass(frozen=True)
class Backbone:
    """A Keras model and its layers in order, so that the lower ones can be frozen or run apart."""

    model: Any
    stem: list[Any]
    blocks: list[list[Any]]
    norm: Any = None
    pooler: Sequence[Any] = ()  # trained layers that reduce the model's output to a vector

    @property
    def weights(self) -> list[Any]:
        return [weight for part in (self.model, *self.pooler) for weight in part.weights]


class KernelShape(Value):
    """The size of a kernel head."""

    inputs: int  # how many values it reads, from the end of a feature vector
    centres: int
    # Whether it reads them from the start instead, and the last layer reads the features too.
    lower: bool = Field(default=False, exclude_if=lambda lower: not lower)


class Architecture(Value):
    """Describes one network, as model.json and features.json store it."""

    family: str
    config: dict[str, Any]  # the source library's
    preprocessing: Preprocessing
    smallest_size: int = 1
    fixed_size: bool = False
    # The lower blocks, counted from 1, whose pooled outputs come before the last block's in a feature vector.
    joined_blocks: list[int] = Field(default=[], exclude_if=lambda blocks: not blocks)
    kernel: KernelShape | None = Field(default=None, exclude_if=lambda shape: not shape)
    # Whether the features are the mean of an image's and its mirror image's.
    flips: bool = Field(default=False, exclude_if=lambda flips: not flips)

    @property
    def traits(self) -> "Family":
        """Its family's entry in the table, which is imported late because the entries import this module."""
        from regraft.backbones.vision.families import FAMILIES

        return FAMILIES[self.family]

    @property
    def blocks(self) -> int:
        return self.traits.num_blocks(self.config)

    @property
    def prefix_tokens(self) -> int:
        return self.traits.prefix_tokens(self.config)

    @property
    def default_top_blocks(self) -> int:
        """How many blocks are trained when the lower ones are cached."""
        return max(1, self.blocks // 3)

    @property
    def joinable_blocks(self) -> list[int]:
        """The lower blocks whose features may help a head: of a transformer's 12, blocks 6, 8, 10 and 11."""
        numbers = {self.blocks * twelfths // 12 for twelfths in (6, 8, 10, 11)} - {0}
        return sorted(numbers) if self.traits.caches_activations else []

    def at_size(self, size: int | None, preset: str = "default", frozen: bool = False) -> "Architecture":
        """Returns this network for another input size.

        Args:
            size: The side in pixels. By default, the checkpoint's own, or less with the fast preset.
            preset: The value of --preset.
            frozen: Whether the backbone will stay frozen.
        """
        native = self.preprocessing.size
        step = self.traits.patch_size(self.config)
        if not size and preset == "fast" and native:
            size = self.reduced_size(_FAST_FROZEN_SIZE if frozen else _FAST_SIZE)
        size = size or native
        if not size:
            raise RegraftError("This model takes any size. Give --image-size the one that it was trained at.")
        if self.fixed_size and size != native:
            raise RegraftError(f"This model takes only {native} px. Leave out --image-size.")
        if size < self.smallest_size:
            raise RegraftError(f"This model needs an --image-size of at least {self.smallest_size}.")
        # Some were trained at a size that leaves a margin outside the patches.
        if size % step and size != self.config.get("image_size"):
            below = max(size // step, 1) * step
            raise RegraftError(
                f"This model cuts images into {step} px patches, so --image-size {size} does not fit. "
                f"Use {below} or {below + step}."
            )
        return self.model_copy(update={"preprocessing": self.preprocessing.model_copy(update={"size": size})})

    def reduced_size(self, share: float) -> int:
        """Returns the side that it can take which is nearest to a share of its present one."""
        side = self.preprocessing.size
        step = self.traits.patch_size(self.config)
        return side if self.fixed_size else max(max(2, round(side * share / step)) * step, self.smallest_size)

    def operations(self, parameters: float) -> float:
        """Estimates those of one image. A convolution's weights serve about as often as a transformer's."""
        places = (self.preprocessing.size / max(self.traits.patch_size(self.config), 14)) ** 2
        return 2 * parameters * places * (1 + self.flips)

    def uncropped(self) -> "Architecture":
        """Returns this network with the whole image squeezed in: one of several labels may lie at an edge."""
        whole = self.preprocessing.model_copy(update={"crop": None, "squeezed": False})
        return self.model_copy(update={"preprocessing": whole})


class Family(Protocol):
    """One kind of backbone. The defaults suit a convolutional network.

    A family imports Keras and keras-hub only inside `build`, `load_weights` and `pool`.

    Attributes:
        name: Stored in `Architecture.family`, so it must never change.
        listing: What users are told of it.
        untrained_names: The names that `untrained` accepts, in words, for errors.
        cpu_learning_rate: The default for fine-tuning on a CPU.
        gpu_learning_rate: The default for fine-tuning on a GPU.
        scratch_learning_rate: The default for training from scratch. Inception barely learns at 1e-3.
        self_describing: Whether its checkpoints have a config that states their layers and input scaling.
            If so, --input-scaling is refused, and check_inputs need not load the weights to check them.
        resizable_after_training: Whether a trained model can start a run at another image size.
        stateful: Whether training changes more than trainable weights: BatchNorm statistics, dropout seeds.
        xla_on_cpu: Whether XLA speeds it up on a CPU.
        xla_training_size: Otherwise, the largest image size at which XLA speeds up its training on a CPU.
        caches_activations: Whether its lower blocks' output can be cached, and its top blocks run on a sample
            of the patch tokens. If so, it defines `token_shape`, each block is one layer, it has a norm, and
            a head may read several blocks.
        overflows_float16: Whether its activations pass that range, so that it runs in float32 in its place.
    """

    name: str
    listing: FamilyListing
    untrained_names: str = ""
    cpu_learning_rate: float = 1e-4
    gpu_learning_rate: float = 1e-4
    scratch_learning_rate: float = 2e-4
    self_describing: bool = False
    resizable_after_training: bool = True
    stateful: bool = True
    xla_on_cpu: bool = False
    xla_training_size: int = 0
    caches_activations: bool = False
    overflows_float16: bool = False

    def match(self, folder: str, stripped: StrippedCheckpoint) -> Architecture | None:
        """Describes the stripped checkpoint in a folder. Returns None if it is of another family."""

    def match_folder(self, folder: str, source: str) -> Architecture | None:
        """Recognises a family that is on the Hub from config.json alone. `source` names it in errors."""
        return None

    def untrained(self, name: str) -> Architecture | None:
        """Describes the network that --mode scratch names. Returns None if it is of another family."""
        return None

    def build(self, architecture: Architecture, precision: str) -> Backbone:
        """Builds the backbone with random weights. `precision` is a Keras dtype policy."""

    def load_weights(self, backbone: Backbone, architecture: Architecture, path: str) -> None:
        """Loads a stripped checkpoint's file, prefix or folder. Fails on any missing or unused tensor."""

    def pool(self, outputs: Any, config: dict[str, Any]) -> Any:
        """Reduces the backbone's output to a vector for each image: by default, global average pooling."""
        import keras

        axes = tuple(range(1, len(outputs.shape) - 1))
        return keras.ops.mean(outputs, axis=axes) if axes else outputs

    def run_block(self, layer: Any, tokens: Any) -> Any:
        """Runs one block, of a family that caches activations."""
        return layer(tokens)

    def prefix_tokens(self, config: dict[str, Any]) -> int:
        """Counts the class and register tokens, which come before the patch tokens."""
        return 0

    def num_blocks(self, config: dict[str, Any]) -> int:
        """Returns the length of `Backbone.blocks`, without building the network."""
        return 4

    def patch_size(self, config: dict[str, Any]) -> int:
        """Returns the number of pixels of which the image size must be a multiple."""
        return 1

    def token_shape(self, architecture: Architecture) -> tuple[int, ...]:
        """Returns the number and width of the tokens between two blocks, or () if there are none."""
        return ()

    def largest_activation(self, architecture: Architecture) -> int:
        """Estimates the values in one image's largest tensor. The default is VGG's, and ample for others."""
        return 64 * architecture.preprocessing.size**2


def check_weights_match(what: str, missing: list[str], misshapen: list[str], unused: list[str]) -> None:
    """Fails unless every weight was loaded and every tensor was used."""
    findings = {"missing": missing, "of the wrong shape": misshapen, "not part of the network": unused}
    if any(findings.values()):
        lines = "".join(f"  {finding}: {join_first(names)}\n" for finding, names in findings.items() if names)
        raise RegraftError(
            f"The checkpoint's tensors do not match {what}:\n{lines}"
            "Download or save the checkpoint again. If the extra tensors are a head, name it with --drop."
        )
