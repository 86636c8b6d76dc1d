# Runs at each `docker compose up`: makes the passwords once, and hands the kubeconfig to the containers' user.
set -eu
umask 077
cd /secrets

random() { python3 -c 'import secrets; print(secrets.token_hex(24))'; }
[ -s broker-password ] || random >broker-password
[ -s flower-login ] || echo "towline:$(random)" >flower-login

cat >redis.conf <<END
requirepass $(cat broker-password)
save ""
END
cat >env <<END
export TOWLINE_BROKER_URL=redis://:$(cat broker-password)@broker:6379/0
export FLOWER_BASIC_AUTH=$(cat flower-login)
END

cp /kubeconfig /kube/next
chown 65532:65532 /secrets/* /kube/next
mv /kube/next /kube/config
