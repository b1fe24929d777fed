# PostgreSQL, the server and two agents:
#
#   docker compose up --detach --wait
#   docker compose exec server fairgrant run -- echo hello
#   docker compose exec server fairgrant dashboard    # prints a link that signs you in
#
# docs/cluster/deploy.md has the rest.
name: fairgrant

x-fairgrant: &fairgrant
  build: .
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the database's password, the agents' token and the server's CA at first start.
  secrets:
    <<: *fairgrant
    restart: "no"
    network_mode: none
    volumes:
      - database-secret:/secrets/database
      - agent-secret:/secrets/agent
      - data:/var/lib/fairgrant
    command:
      - sh
      - -ec
      - |
        umask 077
        for file in /secrets/database/password /secrets/agent/token; do
          [ -s "$$file" ] || python -c 'import secrets; print(secrets.token_hex(32))' > "$$file"
        done
        python -c 'from pathlib import Path; from fairgrant.server.authority import Authority
        print(Authority(Path("/var/lib/fairgrant")).fingerprint)' > /secrets/agent/ca.fingerprint
        cd /secrets/database
        [ -s pgpass ] || echo "*:*:*:fairgrant:$$(cat password)" > pgpass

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
      # The same inside as outside, so that the links that it prints work in a browser.
      FAIRGRANT_PORT: ${FAIRGRANT_PORT:-8470}
    networks: [default, database]
    ports: ["${PUBLISH_ON:-127.0.0.1}:${FAIRGRANT_PORT:-8470}:${FAIRGRANT_PORT:-8470}"]
    volumes:
      - data:/var/lib/fairgrant
      - database-secret:/secrets/database:ro
      - agent-secret:/secrets/agent:ro
      - jobs:/srv/jobs:ro
    healthcheck:
      test:
        - CMD
        - python
        - -ISc
        - |
          import http.client, os, ssl, sys
          context = ssl.create_default_context(cafile="/var/lib/fairgrant/authority.pem")
          server = http.client.HTTPSConnection("127.0.0.1", int(os.environ["FAIRGRANT_PORT"]), context=context)
          server.request("GET", "/readyz")
          sys.exit(server.getresponse().status != 200)
      interval: 5s
      start_period: 1m

  # Agents run users' commands, so they get neither the server's data nor a route to the database.
  agent:
    <<: *fairgrant
    depends_on:
      server: {condition: service_healthy}
    deploy:
      replicas: 2
    # Each replica takes the lowest free number, so that nodes keep their names and state in new containers.
    command:
      - sh
      - -ec
      - |
        cd /var/lib/fairgrant-agent
        number=1
        until exec 9> "node-$$number.lock" && flock --nonblock 9; do number=$$((number + 1)); done
        export FAIRGRANT_CA_FINGERPRINT=$$(cat /secrets/agent/ca.fingerprint)
        exec fairgrant agent --name "node-$$number" --state "node-$$number"
    environment:
      FAIRGRANT_URL: https://server:${FAIRGRANT_PORT:-8470}
      FAIRGRANT_AGENT_TOKEN_FILE: /secrets/agent/token
      FAIRGRANT_AGENT_TRUST_EVERYONE: ${AGENT_TRUST_EVERYONE:-0}
      # Replicas share one machine, and each would otherwise offer all of it.
      FAIRGRANT_AGENT_CPU: ${AGENT_CPU:-2}
      FAIRGRANT_AGENT_MEMORY: ${AGENT_MEMORY:-2G}
    healthcheck:
      # An agent has no port to ask, but it always has a connection open to the server. State 01 is that.
      test: [CMD-SHELL, 'grep -qs ":$$(printf %04X "$${FAIRGRANT_URL##*:}") 01 " /proc/net/tcp /proc/net/tcp6']
      interval: 5s
      start_period: 1m
    # SIGTERM drains an agent. Tasks that need longer than this run again.
    stop_grace_period: ${AGENT_DRAIN:-1m}
    volumes:
      - agents:/var/lib/fairgrant-agent
      - agent-secret:/secrets/agent:ro
      - jobs:/srv/jobs

networks:
  database:
    internal: true

volumes:
  agent-secret:
  agents:
  data:
  database:
  database-secret:
  jobs:
