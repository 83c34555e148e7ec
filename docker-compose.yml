# Put POSTGRES_PASSWORD, and any UACE_* settings, in a .env file beside this one: see docs/service.md.
x-uace: &uace
  build: .
  init: true
  restart: unless-stopped
  env_file: .env
  environment:
    UACE_DATABASE_URL: ${UACE_DATABASE_URL:-postgresql://uace@postgres/uace}
    # Outside the URL, the password needs no escaping. In .env, one with $ or # needs single quotes.
    PGPASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    UACE_BROKER_URL: ${UACE_BROKER_URL:-redis://redis:6379/0}
    UACE_REQUIRE_KEYS: ${UACE_REQUIRE_KEYS:-true}
  volumes:
    - files:/data
    - models:/models
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  migrate:
    <<: *uace
    command: uace migrate
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *uace
    ports:
      - ${UACE_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=8)"]
      interval: 10s
      timeout: 10s
      start_period: 20s

  worker:
    <<: *uace
    command: uace worker
    healthcheck:
      test: [CMD, uace, check]
      interval: 60s
      timeout: 30s
      start_period: 20s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: uace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that initialises a new volume answers on the socket and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, uace]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    # It only announces jobs that the database holds, so it needs no volume.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  database:
  files:
  models:
