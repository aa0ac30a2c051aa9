locals {
  # Tagged by version, so that a schedule keeps the image that it was applied with.
  version = regex("(?m)^version = \"([^\"]+)\"", file("${path.module}/../../pyproject.toml"))[0]
  image   = "${google_artifact_registry_repository.images.registry_uri}/regraft:${local.version}"

  # Cloud Build keeps some projects to these regions. Elsewhere, one on the same continent builds.
  build_regions = ["us-central1", "us-west2", "europe-west1", "asia-east1", "australia-southeast1", "southamerica-east1"]
  build_region = coalesce(var.build_region, concat(
    [for region in local.build_regions : region if region == var.region],
    [for region in local.build_regions : region if split("-", region)[0] == split("-", var.region)[0]],
    local.build_regions,
  )[0])
}

output "build_command" {
  description = "Builds the images. Run it from the repository's root."
  value = join(" ", [
    "gcloud builds submit --project ${var.project} --region ${local.build_region} --config deploy/cloudbuild.yaml",
    "--service-account ${google_service_account.account["builds"].name}",
    "--gcs-source-staging-dir ${google_storage_bucket.bucket["builds"].url}/source",
    "--substitutions _IMAGE=${local.image}",
  ])
}

output "settings" {
  description = "A file for regraft run --config."
  value = yamlencode({
    cloud = merge({
      project         = var.project
      region          = var.region
      bucket          = google_storage_bucket.bucket["runs"].url
      service_account = google_service_account.account["runs"].email
      image           = local.image
      gpu_image       = "${local.image}-gpu"
      dataflow_image  = "${local.image}-dataflow"
      notify          = var.alert_email
    }, local.encrypted ? { encryption_key = var.encryption_key } : {})
  })
}
