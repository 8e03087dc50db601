apiVersion: 1
providers:
  - name: rllib-ext
    options:
      path: /etc/grafana/dashboards
