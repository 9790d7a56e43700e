# kubectl apply -k deploy/kubernetes, once the image, the store and the secret are as docs/fleet.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dsec
resources: [namespace.yaml, nodes.yaml, front.yaml]
images:
  - name: dsec
    newName: registry.example.org/dsec
    newTag: 0.1.0
configMapGenerator:
  - name: dsec
    files: [dsecd.conf]
