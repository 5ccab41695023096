# docker compose -f deploy/compose.yaml up --build
# ringserve on localhost:8001, Prometheus on localhost:9090, the dashboard on localhost:3000.
name: ringserve

services:
  ringserve:
    build: {context: .., target: cpu}
    image: ringserve:0.1.0-cpu
    pull_policy: build
    environment:
      # Without MODELS it serves the shipped models, and what is mounted is not read.
      RINGSERVE_MODELS: ${MODELS:+/models}
    volumes:
      - ${MODELS:-./compose}:/models:ro
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001", "127.0.0.1:8002:8002"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/ringserve/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - history:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    # Anybody on this machine may look, nobody can log in, and nothing is reported home.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/ringserve.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/ringserve.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/ringserve.yaml:ro
      - ./helm/ringserve/files/dashboard.json:/dashboards/ringserve.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  history:
