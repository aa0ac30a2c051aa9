# Dataflow reads the data, and four spot machines train, in a private network with a key of your own.
on: vertex
beam: dataflow --max_num_workers=50
batch_size: 512
cloud:
  project: my-project
  region: us-central1
  bucket: gs://my-project-regraft
  service_account: regraft-runs@my-project.iam.gserviceaccount.com
  image: my-registry/regraft:0.3.0
  gpu_image: my-registry/regraft:0.3.0-gpu
  dataflow_image: my-registry/regraft:0.3.0-dataflow
  network: projects/123456789/global/networks/private
  # Dataflow's workers get no public addresses, so this needs Private Google Access.
  subnetwork: regions/us-central1/subnetworks/private
  encryption_key: projects/my-project/locations/us-central1/keyRings/ring/cryptoKeys/key
  labels:
    team: vision
  accelerator: NVIDIA_L4
  steps:
    fit_classifier:
      cpus: 16
      memory_gb: 64
    fine_tune:
      gpus: 2
      workers: 4
      spot: true
      disk_gb: 500
