"""The access that a run in a cloud needs, for --dry-run."""

from collections.abc import Iterable

from regraft import storage
from regraft.tasks.settings import Settings

_READER = {"gs": "roles/storage.objectViewer", "s3": "s3:ListBucket and s3:GetObject"}
_WRITER = {
    "gs": "roles/storage.objectUser",
    "s3": "s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject",
}


def needed_by(settings: Settings) -> list[tuple[str, str, str]]:
    """Returns each binding as (member, role, resource)."""
    cloud = settings.cloud
    project = f"project {cloud.project}"
    bucket = str(cloud.bucket)
    account = cloud.service_account or "the steps' pods"
    written = [bucket, *sorted(_buckets([settings.out, settings.registry]) - _buckets([bucket]))]
    read = _buckets(settings.parameters().values()) - _buckets(written)
    members = ("you", account)
    needed = [(member, _WRITER[name[:2]], name) for name in written for member in members]
    needed += [(account, _READER[name[:2]], name) for name in sorted(read)]
    if settings.on == "vertex":
        needed += [(member, "roles/aiplatform.user", project) for member in members]
        needed.append(("you", "roles/iam.serviceAccountUser", account))
        needed.append((account, "roles/storage.legacyBucketReader", bucket))
        if settings.uses_dataflow or any(machine.is_custom_job for machine in cloud.steps.values()):
            needed.append((account, "roles/iam.serviceAccountUser", account))
        if key := cloud.encryption_key:
            needed.append(("Google's service agents", "roles/cloudkms.cryptoKeyEncrypterDecrypter", key))
    if settings.uses_dataflow:
        needed += [(account, f"roles/dataflow.{role}", project) for role in ("developer", "worker")]
        needed.append((account, "roles/artifactregistry.reader", "the images' repository"))
    return sorted(needed, key=lambda role: role[0] != "you")


def _buckets(values: Iterable[object]) -> set[str]:
    return {"/".join(str(value).split("/")[:3]) for value in values if storage.is_bucket(str(value))}
