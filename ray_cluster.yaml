# A Ray cluster on AWS: one small head, and spot GPU workers that come and go with the jobs.
# Each name in angle brackets is an output of infra/aws.yaml, which infra/fill.sh puts in.
# docs/cluster.md has the steps. A key that is left out takes the launcher's default, so the
# empty lists below matter.

# The head's role manages only instances of this name.
cluster_name: fsl
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: <Region>
  # A stopped node keeps its disk, and its bill.
  cache_stopped_nodes: false
  use_internal_ips: true

auth:
  ssh_user: ubuntu
  # No port is open to the outside, so your SSH goes through Systems Manager. The head's does not.
  ssh_proxy_use_node_id: true
  ssh_proxy_command: >-
    aws ssm start-session --region <Region> --target %h
    --document-name AWS-StartSSHSession --parameters portNumber=%p

docker:
  # Built from infra/Dockerfile, so every version is that of uv.lock.
  image: <Repository>:latest
  container_name: fsl
  disable_automatic_runtime_detection: true
  run_options:
    - --ulimit=nofile=65536:65536
    - --env=AWS_DEFAULT_REGION=<Region>
  # Jobs inherit these.
  head_run_options:
    - --env=FSL_STORAGE=s3://<Bucket>/state
    - --env=MLFLOW_TRACKING_URI=<TrackingUri>
  worker_run_options:
    - --gpus=all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      <<: &every_node
        ImageId: <NodeImage>
        SecurityGroupIds: [<NodeGroup>]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: <HeadProfile>}
  gpu:
    min_workers: 0
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *every_node
      InstanceType: g5.2xlarge
      IamInstanceProfile: {Name: <WorkerProfile>}
      InstanceMarketOptions: {MarketType: spot}

initialization_commands:
  - >-
    aws ecr get-login-password --region <Region>
    | docker login --username AWS --password-stdin <Registry>

# The defaults would install a nightly Ray over the image's.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# `ray stop` lets `ray up` restart a node. It sees only the processes of this container.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
