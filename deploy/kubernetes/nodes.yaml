# One daemon on each machine that has the label dsec=node. Kubernetes does not know what its sandboxes use, so keep
# other pods off those machines with the taint dsec=node:NoSchedule.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node
spec:
  selector:
    matchLabels: { app: dsec, role: node }
  minReadySeconds: 10
  template:
    metadata:
      labels: { app: dsec, role: node }
    spec:
      nodeSelector: { dsec: node }
      tolerations:
        - { key: dsec, value: node, effect: NoSchedule }
      # Sandboxes and their network belong to the machine, so that they outlive the pod.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      containers:
        - name: dsecd
          image: dsec
          args: [--config, /etc/dsec/config/dsecd.conf, --advertise, "$(ADDRESS):7071"]
          env:
            - name: ADDRESS
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
          envFrom:
            - secretRef: { name: store, optional: true }
          securityContext: { privileged: true }
          ports:
            - { name: http, containerPort: 7080 }
          # No probe of liveness: a node that stalls tells the cluster itself.
          readinessProbe:
            httpGet: { path: /v1/ping, port: http }
          resources:
            requests: { cpu: "1", memory: 1Gi }
          volumeMounts:
            - { name: config, mountPath: /etc/dsec/config, readOnly: true }
            - { name: key, mountPath: /etc/dsec/secret, readOnly: true }
            - { name: state, mountPath: /var/lib/dsec }
            - { name: cgroups, mountPath: /sys/fs/cgroup }
            - { name: systemd, mountPath: /run/systemd }
            - { name: dbus, mountPath: /run/dbus }
            - { name: devices, mountPath: /dev }
      volumes:
        - { name: config, configMap: { name: dsec } }
        - { name: key, secret: { secretName: cluster-key, defaultMode: 256 } }
        - { name: state, hostPath: { path: /var/lib/dsec, type: DirectoryOrCreate } }
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: systemd, hostPath: { path: /run/systemd, type: Directory } }
        - { name: dbus, hostPath: { path: /run/dbus, type: Directory } }
        - { name: devices, hostPath: { path: /dev, type: Directory } }
---
# The name behind `join`. It lists pods that are not ready, or the first node could find no other.
apiVersion: v1
kind: Service
metadata:
  name: seeds
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: dsec, role: node }
  ports:
    - { name: gossip, port: 7071 }
