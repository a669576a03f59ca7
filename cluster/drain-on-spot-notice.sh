#!/usr/bin/env bash
# Waits for EC2's two-minute notice to a spot instance, and then drains the Ray node of that
# instance. Its trials save their progress, and resume elsewhere. aws.yaml starts it on each worker.
#
#   drain-on-spot-notice.sh METADATA_URL HEAD:PORT
set -u
metadata_url=$1 head_address=$2

request() {
    curl --silent --fail --max-time 2 --noproxy '*' "$@"
}

has_notice() {
    local token
    token=$(request --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60' \
        "$metadata_url/latest/api/token") &&
        request --header "X-aws-ec2-metadata-token: $token" \
            "$metadata_url/latest/meta-data/spot/instance-action"
}

until has_notice; do
    sleep 5
done
RAY_ADDRESS=$head_address ray drain-node \
    --reason=DRAIN_NODE_REASON_PREEMPTION --reason-message='Spot interruption notice' \
    --deadline-remaining-seconds=110
