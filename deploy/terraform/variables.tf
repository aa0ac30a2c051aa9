variable "project" {
  type = string
}

variable "region" {
  type    = string
  default = "us-central1"
}

variable "build_region" {
  description = "Where the images are built. By default, a region near the runs in which every project may build."
  type        = string
  default     = null
}

variable "users" {
  description = "Who may build images and start runs, like [\"user:you@example.com\"]."
  type        = set(string)
}

variable "alert_email" {
  description = "Told when a run fails."
  type        = string
}

variable "dataflow" {
  description = "Whether runs may use --beam dataflow."
  type        = bool
  default     = false
}

variable "encryption_key" {
  description = "A Cloud KMS key in the same region, for the buckets, the images and the runs. Once it is set, keep it: without it, the grants that stored files and Google's service agents need are removed."
  type        = string
  default     = null

  validation {
    condition     = var.encryption_key == null || can(regex("^projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+$", var.encryption_key))
    error_message = "Write it like projects/PROJECT/locations/REGION/keyRings/RING/cryptoKeys/KEY."
  }
}
