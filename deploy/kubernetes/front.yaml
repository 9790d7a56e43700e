# Front-ends keep their identity, since a pod that came back as a stranger would leave a silent member behind.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: front
spec:
  serviceName: dsec
  replicas: 2
  selector:
    matchLabels: { app: dsec, role: front }
  template:
    metadata:
      labels: { app: dsec, role: front }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 7070, runAsGroup: 7070, fsGroup: 7070, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: dsecd
          image: dsec
          args: [--config, /etc/dsec/config/dsecd.conf, --advertise, "$(ADDRESS):7071", --front-only, --listen, ":7070", --state-dir, /data/state]
          env:
            - name: ADDRESS
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          ports:
            - { name: grpc, containerPort: 7070 }
            - { name: http, containerPort: 7080 }
          readinessProbe:
            httpGet: { path: /v1/ping, port: http }
          resources:
            requests: { cpu: "1", memory: 512Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/dsec/config, readOnly: true }
            - { name: key, mountPath: /etc/dsec/secret, readOnly: true }
            - { name: state, mountPath: /data }
      volumes:
        - { name: config, configMap: { name: dsec } }
        - { name: key, secret: { secretName: cluster-key, defaultMode: 288 } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
# DSEC_HOST=dsec.dsec.svc:7070
apiVersion: v1
kind: Service
metadata:
  name: dsec
spec:
  selector: { app: dsec, role: front }
  ports:
    - { name: grpc, port: 7070, targetPort: grpc }
    - { name: http, port: 7080, targetPort: http }
