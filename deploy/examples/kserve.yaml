# Serves a registry's current model on KServe, and changes to each new one by itself: kubectl apply -f kserve.yaml
# This has not run on a cluster. The store and its secret are those of a stock Kubeflow 2.16, in the namespace "team".
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: photos
  namespace: team
  annotations:
    # Without this, KServe ignores the port below, and only Knative's proxy is scraped.
    serving.kserve.io/enable-metric-aggregation: "true"
    serving.kserve.io/enable-prometheus-scraping: "true"
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
spec:
  predictor:
    # Loading takes too long to scale from zero.
    minReplicas: 1
    containers:
      - name: kserve-container
        image: my-registry/regraft:0.3.0
        command: [regraft, serve]
        # Regraft reads the registry itself. KServe's storageUri would copy it once, and so never see a new model.
        args: ["s3://mlpipeline/private/team/models/photos", --follow, --name, photos, --host, 0.0.0.0, --port, "8080"]
        ports:
          - {containerPort: 8080, protocol: TCP}
        env:
          - {name: AWS_ENDPOINT_URL, value: "http://seaweedfs.kubeflow:9000"}
          - name: AWS_ACCESS_KEY_ID
            valueFrom: {secretKeyRef: {name: mlpipeline-minio-artifact, key: accesskey}}
          - name: AWS_SECRET_ACCESS_KEY
            valueFrom: {secretKeyRef: {name: mlpipeline-minio-artifact, key: secretkey}}
        # The port opens at once, and answers only when the model has loaded.
        readinessProbe:
          httpGet: {path: /v1/models/photos, port: 8080}
        # While it changes models, it holds two.
        resources:
          requests: {cpu: "2", memory: 4Gi}
          limits: {cpu: "2", memory: 4Gi}
