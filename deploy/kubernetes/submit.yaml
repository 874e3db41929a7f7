# Submits one fit to the cluster, prints the job's id and ends. Put in your own bucket, and use
# `kubectl create`, since each run gets a new name.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: streamproj-submit-
spec:
  backoffLimit: 0  # A retry could submit the fit twice.
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submit
          image: streamproj:0.1.0
          args: [streamproj, submit, fit, "s3://bucket/plant.zarr", "s3://bucket/model.zarr"]
          env:
            - {name: STREAMPROJ_SCHEDULER, value: "tls://streamproj-scheduler:8786"}
            - {name: STREAMPROJ_TLS, value: /tls}
            - {name: STREAMPROJ_JOBS, value: "s3://bucket/jobs"}
          envFrom:
            - secretRef: {name: streamproj-s3}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /cache, subPath: cache}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: tls
          secret:
            secretName: streamproj-tls
            defaultMode: 0440
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: client.pem, path: client.pem}
              - {key: client.key, path: client.key}
