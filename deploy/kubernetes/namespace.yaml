apiVersion: v1
kind: Namespace
metadata:
  name: dsec
  labels:
    pod-security.kubernetes.io/enforce: privileged
