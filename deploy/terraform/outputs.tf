locals {
  image = "${google_artifact_registry_repository.images.registry_uri}/regraft"
}

output "build_command" {
  description = "Builds the images. Run it from the repository's root."
  value = join(" ", [
    "gcloud builds submit --project ${var.project} --region ${var.region} --config deploy/cloudbuild.yaml",
    "--service-account ${google_service_account.account["builds"].name}",
    "--gcs-source-staging-dir ${google_storage_bucket.bucket["builds"].url}/source",
    "--substitutions _IMAGE=${local.image}:1",
  ])
}

output "settings" {
  description = "A file for regraft run --config."
  value = yamlencode({
    cloud = {
      project         = var.project
      region          = var.region
      bucket          = google_storage_bucket.bucket["runs"].url
      service_account = google_service_account.account["runs"].email
      image           = "${local.image}:1"
      gpu_image       = "${local.image}:1-gpu"
      dataflow_image  = "${local.image}:1-dataflow"
      notify          = var.alert_email
    }
  })
}
