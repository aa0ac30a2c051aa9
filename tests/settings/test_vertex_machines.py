"""The expected pairs are those of Google's table, "Valid numbers of GPUs for each machine type"."""

import pytest

from regraft.errors import RegraftError
from regraft.settings import vertex_machines
from regraft.settings.cloud import Cloud
from regraft.training.devices import refuse_unusable_gpu

T4, L4 = "NVIDIA_TESLA_T4", "NVIDIA_L4"


def described(platform="vertex", **machine):
    return Cloud(steps={"fine_tune": machine}).machine("fine_tune", platform).describe()


@pytest.mark.parametrize(
    ("machine_type", "gpus", "accelerator"),
    [
        *((f"g2-standard-{cpus}", 1, L4) for cpus in (4, 8, 12, 16, 32)),
        ("g2-standard-24", 2, L4),
        ("g2-standard-96", 8, L4),
        ("a2-highgpu-4g", 4, "NVIDIA_TESLA_A100"),
        ("a2-ultragpu-1g", 1, "NVIDIA_A100_80GB"),
        ("a3-highgpu-8g", 8, "NVIDIA_H100_80GB"),
        ("a3-megagpu-8g", 8, "NVIDIA_H100_MEGA_80GB"),
        ("a3-ultragpu-8g", 8, "NVIDIA_H200_141GB"),
        ("g4-standard-192", 4, "NVIDIA_RTX_PRO_6000"),
        ("n1-highmem-2", 1, T4),
        ("n1-highcpu-16", 1, T4),
    ],
)
def test_a_machine_has_its_gpus_whether_or_not_they_are_named(machine_type, gpus, accelerator):
    expected = f"{machine_type}, {gpus} x {accelerator}"
    assert described(machine_type=machine_type) == expected
    assert described(machine_type=machine_type, accelerator=accelerator, gpus=gpus) == expected


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"machine_type": "a2-megagpu-16g"}, "a2-megagpu-16g, 16 x NVIDIA_TESLA_A100"),
        ({"machine_type": "n1-standard-32", "gpus": 2}, f"n1-standard-32, 2 x {T4}"),
        ({"machine_type": "n1-highmem-96", "gpus": 4}, f"n1-highmem-96, 4 x {T4}"),
        ({"machine_type": "c2-standard-30", "accelerator": "none"}, "c2-standard-30"),
        ({"spot": True}, f"n1-standard-8, 1 x {T4}, spot"),
        ({"spot": True, "gpus": 4}, f"n1-standard-32, 4 x {T4}, spot"),
        ({"spot": True, "accelerator": "NVIDIA_H100_80GB"}, "a3-highgpu-1g, 1 x NVIDIA_H100_80GB, spot"),
        ({"spot": True, "accelerator": L4}, f"g2-standard-8, 1 x {L4}, spot"),
        ({"spot": True, "accelerator": "none"}, "n1-standard-8, spot"),
        (
            {"disk_gb": 200, "accelerator": "NVIDIA_H100_MEGA_80GB"},
            "a3-megagpu-8g, 8 x NVIDIA_H100_MEGA_80GB",
        ),
    ],
)
def test_what_is_left_out_is_filled_in(machine, expected):
    assert described(**machine) == expected


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"gpus": 8}, f"no 8 x {T4}. Set cloud.steps.fine_tune.gpus to 1, 2 or 4, or take 8 x {L4}"),
        ({"accelerator": "NVIDIA_H200_141GB", "gpus": 1}, "gpus to 8"),
        ({"accelerator": "NVIDIA_B200"}, "XLA cannot compile for it"),
        ({"accelerator": "NVIDIA_GB200"}, "are ARM"),
        ({"machine_type": "a4x-highgpu-4g", "accelerator": "none"}, "are ARM"),
        ({"machine_type": "c4a-standard-8", "accelerator": "none"}, "is an ARM machine"),
        ({"machine_type": "n2-standrad-8", "accelerator": "none"}, "to one like n2-standard-8"),
        ({"machine_type": "e2-standard-7", "accelerator": "none"}, "knows no machine type"),
        ({"accelerator": "NVIDIA_H100_80GB"}, "set spot: true or gpus: 8"),
        ({"machine_type": "a3-highgpu-4g"}, "set spot: true or gpus: 8"),
        ({"accelerator": "NVIDIA_TESLA_K80"}, f"retired it. Set the accelerator to {T4}"),
        *(({"accelerator": f"NVIDIA_TESLA_{name}"}, f"cuDNN.*{T4}") for name in ("V100", "P100", "P4")),
        ({"accelerator": "NVIDIA_H100_80GB", "machine_type": "n1-standard-8"}, "to a3-highgpu-1g"),
        ({"accelerator": "NVIDIA_H100_MEGA_80GB", "machine_type": "n1-standard-8"}, "to a3-megagpu-8g"),
        ({"accelerator": L4, "machine_type": "g2-standard-64"}, "g2-standard-16 or g2-standard-32"),
        ({"machine_type": "n1-standard-32"}, f"That machine takes 2 or 4 x {T4}"),
        ({"machine_type": "n1-standard-64", "gpus": 2}, f"That machine takes 4 x {T4}"),
        ({"machine_type": "n1-standard-2"}, "to n1-standard-4, "),
        ({"machine_type": "e2-standard-8"}, "set accelerator: none"),
        ({"accelerator": "NVIDIA_T4"}, f"Did you mean {T4}\\?"),
        ({"accelerator": "NVIDIA_TESLA_L4"}, f"Did you mean {L4}\\?"),
        ({"accelerator": "NVIDIA_H100"}, "Did you mean NVIDIA_H100_80GB\\?"),
        ({"accelerator": "NVIDIA_A100"}, "Did you mean NVIDIA_TESLA_A100 or NVIDIA_A100_80GB\\?"),
        ({"accelerator": "nvidia.com/gpu"}, f"Choose {T4}, {L4}"),
    ],
)
def test_what_vertex_ai_lacks_is_refused_with_what_would_work(machine, message):
    with pytest.raises(RegraftError, match=message):
        described(**machine)


def test_a_cluster_may_have_any_number_of_the_gpus_that_the_image_can_use():
    assert described("kubeflow", accelerator="NVIDIA_A10", gpus=3).endswith("3 x nvidia.com/gpu")
    with pytest.raises(RegraftError, match="cuDNN"):
        described("kubeflow", accelerator="NVIDIA_TESLA_V100")
    for usable in ((7, 5), (8, 9), (9, 0), (12, 0)):
        refuse_unusable_gpu({"compute_capability": usable})
    for name, capability in (("P100", (6, 0)), ("V100", (7, 0)), ("B200", (10, 0))):
        with pytest.raises(RegraftError, match=f"cannot use the {name}"):
            refuse_unusable_gpu({"compute_capability": capability, "device_name": name})


@pytest.mark.parametrize(
    ("accelerator", "others"), [("NVIDIA_H200_141GB", T4), ("NVIDIA_H100_80GB", T4), (L4, L4)]
)
def test_a_step_that_uses_one_gpu_is_not_given_eight(accelerator, others):
    cloud = Cloud(accelerator=accelerator, steps={"fine_tune": {"gpus": 8}})
    assert cloud.machine("fine_tune", "vertex").describe().endswith(f"8 x {accelerator}")
    for step in ("extract_features", "evaluate", "promote", "batch_predict"):
        assert cloud.machine(step, "vertex").describe().endswith(f"1 x {others}")


def test_dataflow_has_no_public_addresses_in_a_private_network():
    private = Cloud(network="projects/1/global/networks/private")
    assert "--no_use_public_ips" in private.beam_options("dataflow", "gs://b/t").split()
    assert "--no_use_public_ips" not in Cloud().beam_options("dataflow", "gs://b/t")


def test_the_fitting_machine_exists_for_any_number_of_cpus():
    def fitting(accelerator, gpus):
        return [vertex_machines.fitting(accelerator, gpus, cpus) for cpus in (1, 12, 24, 200)]

    assert fitting("none", None) == [f"n1-standard-{cpus}" for cpus in (4, 16, 32, 96)]
    assert fitting(T4, 1) == [f"n1-standard-{cpus}" for cpus in (4, 16, 16, 16)]
    assert fitting(L4, 1) == [f"g2-standard-{cpus}" for cpus in (4, 12, 32, 32)]
    assert fitting(L4, 4) == ["g2-standard-48"] * 4


def test_t4s_limit_a_steps_cpus_and_memory():
    assert described(cpus=16, memory_gb=104) == f"16 CPUs, 104 GB, 1 x {T4}"
    assert described(cpus=96, memory_gb=624, gpus=4) == f"96 CPUs, 624 GB, 4 x {T4}"
    with pytest.raises(RegraftError, match=r"at most 16 CPUs and 104 GB.*gpus: 2"):
        described(cpus=17)
    with pytest.raises(RegraftError, match=r"at most 32 CPUs and 208 GB.*gpus: 4"):
        described(memory_gb=209, gpus=2)
