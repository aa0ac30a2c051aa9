terraform {
  required_version = ">= 1.6"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = "~> 7.33"
    }
  }
}

provider "google" {
  project = var.project
  region  = var.region
}

resource "google_project_service" "api" {
  for_each = toset(concat(
    ["aiplatform", "artifactregistry", "cloudbuild", "compute", "iam", "logging", "monitoring", "storage"],
    var.dataflow ? ["dataflow"] : [],
    local.encrypted ? ["cloudkms", "workloadidentity"] : [],
  ))
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

resource "google_storage_bucket" "bucket" {
  # Runs have one bucket and builds another, so that a build cannot read the data.
  for_each                    = { runs = "regraft", builds = "regraft-builds" }
  name                        = "${var.project}-${each.value}"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  depends_on                  = [google_project_service.api, google_kms_crypto_key_iam_member.agent]

  # Training rewrites its state every minute, and each old copy would be kept and billed for a week.
  soft_delete_policy {
    retention_duration_seconds = 0
  }

  dynamic "encryption" {
    for_each = local.encrypted ? [var.encryption_key] : []
    content {
      default_kms_key_name = encryption.value
    }
  }
}

resource "google_artifact_registry_repository" "images" {
  repository_id = "regraft"
  format        = "DOCKER"
  location      = var.region
  kms_key_name  = var.encryption_key
  depends_on    = [google_project_service.api, google_kms_crypto_key_iam_member.agent]

  # No build can replace the image of a standing schedule.
  docker_config {
    immutable_tags = true
  }

  # Nor can a new key, for which the repository would be deleted and created again.
  lifecycle {
    ignore_changes = [kms_key_name]
  }
}

resource "google_monitoring_notification_channel" "email" {
  display_name = "Regraft"
  type         = "email"
  labels       = { email_address = var.alert_email }
  depends_on   = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "failed_run" {
  display_name          = "A Regraft run failed"
  combiner              = "OR"
  notification_channels = [google_monitoring_notification_channel.email.id]
  conditions {
    display_name = "A pipeline job failed"
    condition_matched_log {
      filter = <<-FILTER
        resource.type="aiplatform.googleapis.com/PipelineJob"
        resource.labels.pipeline_job_id:"regraft"
        (jsonPayload.state="PIPELINE_STATE_FAILED" OR severity>=ERROR)
      FILTER
    }
  }
  alert_strategy {
    notification_rate_limit {
      period = "300s"
    }
  }
}
