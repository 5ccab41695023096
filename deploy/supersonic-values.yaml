# ringserve in Triton's place in SuperSONIC. Give this after your site's values, and name your image:
#   helm upgrade --install NAME SUPERSONIC_CHART -f site.yaml -f deploy/supersonic-values.yaml
# The ports, probes and nv_inference_* metrics are Triton's, so the rest of the chart stays as it is.

inferenceServer: &server
  image: localhost/ringserve:0.1.0-cpu
  command: [ringserve, serve]
  # With modelRepository enabled, add --models and the folder under its mountPath.
  # The two times fit in the 60 s that SuperSONIC gives a pod to stop.
  args: [--workers, "1", --threads, "1", --drain-delay, "30", --grace, "25"]
  # Helm merges these with the site's, whose GPU would otherwise be held idle by the CPU image.
  resources:
    requests: {cpu: 1, memory: 1G, nvidia.com/gpu: 0}
    limits: {cpu: 2, memory: 2G, nvidia.com/gpu: 0}

# Earlier versions of the chart have the same values under this name.
triton: *server
