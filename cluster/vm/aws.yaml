# For Ray's cluster launcher: a small head, and spot GPU workers that scale from zero. See docs/clusters.md.
cluster_name: rllib-ext
auth_mode: token # `ray up` copies this machine's token to the nodes, and makes one if there is none
max_workers: 4
idle_timeout_minutes: 5

provider: # the launcher's security group admits SSH, and traffic between the nodes
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rllib-ext:0.1.0-cuda # prefix the registry that you pushed it to
  container_name: rllib-ext
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # drivers only, no trials
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      # Workers write to the bucket in --out. This is the profile that the launcher makes for the head.
      IamInstanceProfile: {Name: ray-autoscaler-v1}

setup_commands: []
head_setup_commands:
  - pip install --user boto3 # for the autoscaler

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
