# A mixed fleet on AWS, for `ray up`. docs/deployment.md explains it. Fill in each REPLACE.
cluster_name: kernels
auth_mode: token # `ray up` copies your ~/.ray/auth_token to every node
max_workers: 6
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-2
  use_internal_ips: true # a token does not encrypt: keep the cluster on a private network
auth:
  ssh_user: ubuntu

# `resources` count the devices, and the label `target` tells chips apart.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver, and no cases
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: REPLACE # Ubuntu
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 512}}
  trn1:
    min_workers: 0
    max_workers: 2
    resources: {neuron_cores: 2}
    labels: {target: trn1}
    node_config:
      InstanceType: trn1.2xlarge
      ImageId: REPLACE # a Neuron Deep Learning AMI of SDK 2.31 or older
      BlockDeviceMappings: *disk
  trn2:
    min_workers: 0
    max_workers: 1
    resources: {neuron_cores: 64} # logical cores: 16 chips of 4. Ray's own table lacks trn2
    labels: {target: trn2}
    node_config:
      InstanceType: trn2.48xlarge
      ImageId: REPLACE # a Neuron Deep Learning AMI of SDK 2.33 or newer
      BlockDeviceMappings: *disk
  a100:
    min_workers: 0
    max_workers: 1
    resources: {GPU: 8}
    labels: {target: a100}
    node_config:
      InstanceType: p4d.24xlarge
      ImageId: REPLACE # NVIDIA's driver, with a CUDA build of torch
      BlockDeviceMappings: *disk
  h100:
    min_workers: 0
    max_workers: 2
    resources: {GPU: 8}
    labels: {target: h100}
    node_config:
      InstanceType: p5.48xlarge
      ImageId: REPLACE # NVIDIA's driver, with a CUDA build of torch
      BlockDeviceMappings: *disk

# Ray has an environment of its own, apart from any SDK. Its version, and Python's down to the
# patch, must be the driver's.
setup_commands:
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/ray-env || ~/.local/bin/uv venv --python 3.11.13 ~/ray-env
  - ~/.local/bin/uv pip install --python ~/ray-env 'ray[default]==2.61.0' pyarrow
  - grep -q ray-env ~/.bashrc || echo 'export PATH=~/ray-env/bin:$PATH' >>~/.bashrc
head_setup_commands:
  - ~/.local/bin/uv pip install --python ~/ray-env boto3

head_start_ray_commands:
  - ~/ray-env/bin/ray stop
  - >-
    ulimit -n 65536; ~/ray-env/bin/ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/ray-env/bin/ray stop
  - ulimit -n 65536; ~/ray-env/bin/ray start --address=$RAY_HEAD_IP:6379
