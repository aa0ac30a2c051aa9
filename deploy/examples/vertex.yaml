# The least that a run on Vertex AI needs. The three steps that run the network each get a T4.
on: vertex
cloud:
  project: my-project
  region: us-central1
  bucket: gs://my-project-regraft
  service_account: regraft-runs@my-project.iam.gserviceaccount.com
  image: my-registry/regraft:0.3.0-gpu
