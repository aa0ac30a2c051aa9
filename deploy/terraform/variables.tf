variable "project" {
  type = string
}

variable "region" {
  type    = string
  default = "us-central1"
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
