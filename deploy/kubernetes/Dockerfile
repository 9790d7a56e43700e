# Its context is the output of deploy/make-packages, made on the same release of Debian.
FROM debian:12-slim
COPY dsecd_*.deb dsec_*.deb /packages/
# systemd-run asks the host's systemd for the scope in which sandboxes outlive their pod.
RUN apt-get update && apt-get install -y --no-install-recommends /packages/*.deb systemd qemu-system-x86 ovmf e2fsprogs \
    && /usr/share/dsec/deploy/fetch-kernel \
    && rm -r /packages /var/lib/apt/lists
ENTRYPOINT ["dsecd"]
