# prometheus --config.file dashboards/prometheus.yml --web.listen-address 127.0.0.1:9090
global:
  scrape_interval: 5s

scrape_configs:
  # idsflow cluster
  - job_name: dask-scheduler
    static_configs:
      - targets: ["127.0.0.1:8787"]

  # idsflow detect ... --metrics-port 9464
  - job_name: idsflow-sensor
    static_configs:
      - targets: ["127.0.0.1:9464"]
