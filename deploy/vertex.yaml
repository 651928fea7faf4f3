# Not run. Set IMAGE and BUCKET. Vertex AI gives each worker its TF_CONFIG.
#   gcloud ai custom-jobs create --region=REGION --display-name=maskwright --config=deploy/vertex.yaml
scheduling:
  restartJobOnWorkerRestart: true
workerPoolSpecs:
  - &pool # the chief
    replicaCount: 1
    machineSpec: {machineType: a2-highgpu-4g, acceleratorType: NVIDIA_TESLA_A100, acceleratorCount: 4}
    containerSpec:
      imageUri: IMAGE
      args:
        - pretrain.run
        - --flagfile=configs/bert_base.flags
        - --corpus=gs://BUCKET/records
        - --tokenizer=gs://BUCKET/records
        - --output_dir=gs://BUCKET/run
  - *pool # one more worker
