# An on-demand head node, and autoscaled GPU workers on spot instances.
# Create the two instance profiles as docs/cluster.md shows, replace the uppercase placeholders, then:
#
#   pip install boto3
#   ray up cluster/aws.yaml
#   ray exec cluster/aws.yaml --tmux \
#     'bidaf-search run embeddings --address auto --out s3://BUCKET/embeddings'
#   ray down cluster/aws.yaml

cluster_name: bidaf
auth_mode: token              # `ray up` generates a token, and copies it to every node
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth: {ssh_user: ubuntu}

docker:
  image: REGISTRY/bidaf:0.9.0           # built from cluster/Dockerfile
  container_name: bidaf
  run_options: ["--ulimit nofile=65536:65536"]
# Each node logs in before it pulls the image. This is for Amazon ECR. Delete it for a public image.
initialization_commands:
  - >-
    aws ecr get-login-password --region us-west-2
    | docker login --username AWS --password-stdin REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}                 # runs preprocessing and the controller, but no trials
    node_config:
      InstanceType: m5.xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      # Ray's default role lacks iam:PassRole, so it cannot launch workers that have a profile.
      IamInstanceProfile: {Name: bidaf-head}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: bidaf-worker}    # trials write to the bucket
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

# Ray's defaults would install a nightly Ray, and bind the dashboard to every interface.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
  - >-
    setsid --fork drain-on-spot-notice.sh http://169.254.169.254 $RAY_HEAD_IP:6379
    </dev/null >/tmp/drain-on-spot-notice.log 2>&1
