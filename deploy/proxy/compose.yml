# Adds to docker-compose.yml: HTTPS in front of the service, at the NPUQ_PUBLIC_URL of .env.
services:
  proxy:
    image: ${PROXY_IMAGE:-caddy:2}
    restart: unless-stopped
    environment:
      NPUQ_PUBLIC_URL: ${NPUQ_PUBLIC_URL:?put the https:// address of the pool in .env}
      PROXY_TLS: ${PROXY_TLS:?put an e-mail address for a public certificate, or "internal", in .env}
    ports: ["${PROXY_LISTEN:-443}:443"]
    volumes:
      - ./deploy/proxy/Caddyfile:/etc/caddy/Caddyfile:ro
      - ./certs:/certs:ro
      - proxy:/data
    depends_on:
      service: {condition: service_healthy}

volumes:
  proxy:
