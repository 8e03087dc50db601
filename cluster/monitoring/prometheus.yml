# Scrapes every node of a Ray cluster. Outside docker/compose.yaml, change the head's address and the token's path.
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    authorization:
      type: Bearer
      credentials_file: /run/secrets/ray_token
    http_sd_configs: # the head lists the live nodes, so workers may come and go
      - url: http://head:8265/api/prometheus/sd
        refresh_interval: 10s
        authorization:
          type: Bearer # Prometheus 2.42 does not assume it here
          credentials_file: /run/secrets/ray_token
