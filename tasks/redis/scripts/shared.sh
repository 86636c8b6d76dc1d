# Sourced by the other scripts. They need only POSIX sh, busybox's tools, and the image's server and CLI.

if command -v valkey-server >/dev/null; then product=valkey; else product=redis; fi

use_password() {
  REDISCLI_AUTH=$(cat "$1")
  VALKEYCLI_AUTH=$REDISCLI_AUTH
  export REDISCLI_AUTH VALKEYCLI_AUTH
}

# ask HOST PORT [COMMAND...] prints the reply or the error. Without a command it reads commands from its input.
ask() {
  _host=$1 _port=$2
  shift 2
  if [ "$TLS" = yes ] && [ "$_host" = "$POD_IP" ]; then
    # Our own server may still have a certificate that the mounted authority no longer vouches for.
    set -- --tls --insecure "$@"
  elif [ "$TLS" = yes ]; then
    set -- --tls --cacert "$SECRET_DIR/ca.crt" "$@"
  fi
  timeout 2 "$product-cli" -h "$_host" -p "$_port" --user towline-operator "$@" 2>&1 | tr -d '\r'
}

# field NAME TEXT prints one value of an INFO reply.
field() {
  printf '%s\n' "$2" | sed -n "s/^$1://p"
}

certificate_sum() {
  cat "$SECRET_DIR/tls.crt" "$SECRET_DIR/tls.key" "$SECRET_DIR/ca.crt" | sha256sum
}
