# On-premises machines, over SSH. Each requires Docker, and a shared file system at /shared.
# Replace the uppercase placeholders, then:
#
#   ssh-keygen -t ed25519 -N '' -f ~/.ssh/bidaf_cluster
#   ssh-copy-id -i ~/.ssh/bidaf_cluster USER@ADDRESS       # for each machine
#   ssh USER@ADDRESS -t docker login REGISTRY              # for each machine, if it is private
#   ray up cluster/ssh.yaml
#   ray exec cluster/ssh.yaml --tmux \
#     'bidaf-search run embeddings --address auto --out /shared/runs/embeddings'
#   ray down cluster/ssh.yaml

cluster_name: bidaf
auth_mode: token              # `ray up` generates a token, and copies it to every node

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [FIRST_WORKER_ADDRESS, SECOND_WORKER_ADDRESS]
auth:
  ssh_user: USER
  # `ray up` copies this key to the head, which starts the workers. Use it for nothing else.
  ssh_private_key: ~/.ssh/bidaf_cluster

docker:
  image: REGISTRY/bidaf:0.9.0           # built from cluster/Dockerfile
  container_name: bidaf
  run_options: ["--ulimit nofile=65536:65536", "--volume /shared:/shared"]

head_start_ray_commands:
  - ray stop
  # Autoscaler v2 counts this provider's head as a worker, and so leaves one machine unused.
  - >-
    RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
