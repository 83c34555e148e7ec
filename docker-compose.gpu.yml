# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  worker:
    environment:
      UACE_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
