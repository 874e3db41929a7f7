# A cluster for the Dask operator. It needs the Secrets streamproj-tls and streamproj-s3, and an
# image that the nodes can pull: see docs/deploy.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: streamproj
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001  # Lets that user read the keys.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: &image streamproj:0.1.0
          args:
            - dask
            - scheduler
            - --protocol=tls
            - --host=0.0.0.0
            - --port=8786
            - --dashboard-address=0.0.0.0:8787
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/scheduler.pem
            - --tls-key=/tls/scheduler.key
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          startupProbe: &startup
            httpGet: &health {path: /health, port: http-dashboard}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe: &readiness {httpGet: *health, timeoutSeconds: 10, failureThreshold: 6}
          # Patient, because a task that holds the GIL delays the answer.
          livenessProbe: &liveness {httpGet: *health, timeoutSeconds: 10, failureThreshold: 30}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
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
              - {key: scheduler.pem, path: scheduler.pem}
              - {key: scheduler.key, path: scheduler.key}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: streamproj
        dask.org/component: scheduler
      ports:  # The operator looks for these names.
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}

  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: *image
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --host=0.0.0.0
            - --nthreads=1
            - --memory-limit=2GiB
            - --dashboard-address=0.0.0.0:8790
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/worker.pem
            - --tls-key=/tls/worker.key
          env:
            # The operator would put a tcp:// address here.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://streamproj-scheduler:8786"}
            # As for --workers. The nanny lets these override its own settings.
            - {name: NUMBA_NUM_THREADS, value: "1"}
            - {name: ZARR_THREADING__MAX_WORKERS, value: "1"}
            - {name: MALLOC_TRIM_THRESHOLD_, value: "67108864"}
            - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
            - {name: MALLOC_ARENA_MAX, value: "1"}
          envFrom:
            - secretRef: {name: streamproj-s3}
          ports:
            - {name: http-dashboard, containerPort: 8790, protocol: TCP}
          resources:  # The worker, a job's driver beside it, and the nanny.
            requests: {cpu: "1", memory: 3584Mi}
            limits: {memory: 3584Mi}
          startupProbe: *startup
          readinessProbe: *readiness
          livenessProbe: *liveness
          securityContext: *container-security
          volumeMounts: *mounts
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: tls
          secret:
            secretName: streamproj-tls
            defaultMode: 0440
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: worker.pem, path: worker.pem}
              - {key: worker.key, path: worker.key}
