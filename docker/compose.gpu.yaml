# Gives one worker all of the machine's GPUs. Do not scale it: each copy would offer the same devices.
#   TARGET=cuda WORKER_CPUS=16 docker compose -f docker/compose.yaml -f docker/compose.gpu.yaml up --detach
services:
  worker:
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
