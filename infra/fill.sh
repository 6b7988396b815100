#!/usr/bin/env bash
# Copies its input, with each <Name> replaced by that output of the stack made from aws.yaml.
#   infra/fill.sh [STACK] <ray_cluster.yaml >~/fsl-cluster.yaml
set -euo pipefail

stack=${1:-fsl}
text=$(cat)
outputs=$(aws cloudformation describe-stacks --stack-name "$stack" \
    --query 'Stacks[0].Outputs[].[OutputKey,OutputValue]' --output text)

while read -r name value; do
    text=${text//"<$name>"/$value}
done <<<"$outputs"

unfilled='<[A-Z][A-Za-z]*>'
if [[ $text =~ $unfilled ]]; then
    echo "The stack $stack has no output ${BASH_REMATCH[0]}. Has it finished deploying?" >&2
    exit 2
fi
printf '%s\n' "$text"
