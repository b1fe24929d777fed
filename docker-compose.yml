# PostgreSQL, the server and two agents:
#
#   docker compose up --detach
#   docker compose exec server fairgrant run -- echo hello
#   docker compose exec server cat /var/lib/fairgrant/admin.token    # to sign in at http://127.0.0.1:8470
name: fairgrant

x-fairgrant: &fairgrant
  build: .
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the database's password and the agents' token at first start, each in a volume of its own.
  secrets:
    <<: *fairgrant
    restart: "no"
    network_mode: none
    volumes:
      - database-secret:/secrets/database
      - agent-secret:/secrets/agent
    command:
      - sh
      - -ec
      - |
        umask 077
        for file in /secrets/database/password /secrets/agent/token; do
          [ -s "$$file" ] || python -c 'import secrets; print(secrets.token_hex(32))' > "$$file"
        done
        echo "*:*:*:fairgrant:$$(cat /secrets/database/password)" > /secrets/database/pgpass

  database:
    image: postgres:17-bookworm
    restart: unless-stopped
    depends_on:
      secrets: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: fairgrant
      POSTGRES_PASSWORD_FILE: /secrets/database/password
    networks: [database]
    volumes:
      - database:/var/lib/postgresql/data
      - database-secret:/secrets/database:ro
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=fairgrant]
      interval: 3s
      start_period: 1m

  server:
    <<: *fairgrant
    depends_on:
      database: {condition: service_healthy}
    command: [sh, -c, "FAIRGRANT_AGENT_TOKEN=$$(cat /secrets/agent/token) exec fairgrant server"]
    environment:
      FAIRGRANT_DATABASE: postgresql://fairgrant@database/fairgrant
      PGPASSFILE: /secrets/database/pgpass
    networks: [default, database]
    ports: ["127.0.0.1:${FAIRGRANT_PORT:-8470}:8470"]
    volumes:
      - data:/var/lib/fairgrant
      - database-secret:/secrets/database:ro
      - agent-secret:/secrets/agent:ro
      - jobs:/srv/jobs:ro
    healthcheck:
      test: [CMD, python, -I, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/readyz')"]
      interval: 5s
      start_period: 1m

  # Agents run users' commands, so they get neither the server's data nor a route to the database.
  agent:
    <<: *fairgrant
    depends_on:
      server: {condition: service_healthy}
    deploy:
      replicas: 2
    command:
      - fairgrant
      - agent
      - --url=http://server:8470
      - --token-file=/secrets/agent/token
      - --state=/var/lib/fairgrant-agent
      # Replicas share one machine, and each would otherwise offer all of it.
      - --cpu=${AGENT_CPU:-2}
      - --memory=${AGENT_MEMORY:-2G}
    # SIGTERM drains an agent. Tasks that need longer than this run again.
    stop_grace_period: 1m
    volumes:
      - /var/lib/fairgrant-agent
      - agent-secret:/secrets/agent:ro
      - jobs:/srv/jobs

networks:
  database:
    internal: true

volumes:
  agent-secret:
  data:
  database:
  database-secret:
  jobs:
