# `probe.sh ready` or `probe.sh alive`. Neither depends on the cluster's state, or a new cluster could never form.
. "$CONFIG_DIR/shared.sh"
use_password "$RUN_DIR/password"

# The CLI exits with 0 whatever the server answers, so the answer is what counts.
case $1:$(ask "$POD_IP" "$PORT" PING) in
alive:PONG* | alive:*LOADING* | alive:*BUSY* | alive:*MASTERDOWN* | alive:*"max number of clients"*) exit 0 ;;
ready:PONG*) ;;
*) exit 1 ;;
esac

# Only the pod can tell when its mounted Secret has changed, so it is the one to pass that on to the server.
if [ "$TLS" = yes ] && sum=$(certificate_sum) && [ "$sum" != "$(cat "$RUN_DIR/certificate.sum")" ]; then
  if [ "$(ask "$POD_IP" "$PORT" CONFIG SET tls-cert-file "$SECRET_DIR/tls.crt")" = OK ]; then
    echo "$sum" >"$RUN_DIR/certificate.sum"
  fi
fi

# The operator's Secret was deleted and made anew. Without this the operator would be locked out.
read -r password <"$SECRET_DIR/operator-password"
if [ -n "$password" ] && [ "$password" != "$REDISCLI_AUTH" ]; then
  # A slot move on Valkey leaves a login for the source's shard, which has the old replication password.
  for user in $(ask "$POD_IP" "$PORT" ACL USERS | grep -x 'towline-shard-[0-9]*'); do
    [ "$user" = "towline-shard-$SHARD" ] || ask "$POD_IP" "$PORT" ACL DELUSER "$user" >/dev/null
  done
  replication=$(cat "$SECRET_DIR/replication-password")
  printf '%s\n' "ACL SETUSER towline-shard-$SHARD resetpass >$replication" "CONFIG SET masterauth $replication" \
    "ACL SETUSER towline-operator resetpass >$password" | ask "$POD_IP" "$PORT" | grep -c '^OK' | grep -q 3 &&
    printf '%s' "$password" >"$RUN_DIR/password.new" && mv -f "$RUN_DIR/password.new" "$RUN_DIR/password"
fi
exit 0
