# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  worker:
    # Decoding processes hand pictures over in shared memory, of which Docker gives 64 MB.
    shm_size: 8gb
    environment:
      UACE_DEVICE: ${UACE_DEVICE:-cuda}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
