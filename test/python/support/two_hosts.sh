#!/usr/bin/env bash
# Runs a command under mpirun on two hosts: network namespaces joined by a veth pair.
#
#   two_hosts.sh [MPIRUN_OPTION...] COMMAND...
#
# The namespaces are private, and go when it ends, with every process in them. It needs root, or
# a kernel that lets users make namespaces. Its last line is the bytes that crossed the link.

set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
self=$(realpath "$0")
link=wire

case ${TWO_HOSTS_STAGE-} in
'')
  # Root needs no user namespace, and inside a chroot cannot have one.
  user=()
  [[ $EUID -eq 0 ]] || user=(--user --map-root-user)
  TWO_HOSTS_STAGE=first exec unshare "${user[@]}" --net --uts --mount \
    --pid --mount-proc --kill-child "$self" "$@"
  ;;
second)
  # mpirun calls this in place of ssh, with the host and then a line for its shell.
  exec ip netns exec second unshare --uts sh -c "hostname second; ${*:2}"
  ;;
esac

# `ip netns` keeps its names here. Open MPI's files go here too, since it names them by process
# number, and those of two such jobs are alike.
mount -t tmpfs tmpfs /run
hostname first
ip netns add second
ip link add $link type veth peer name $link netns second
ip -batch - <<<"link set lo up
  address add 192.0.2.1/24 dev $link
  link set $link up"
ip -netns second -batch - <<<"link set lo up
  address add 192.0.2.2/24 dev $link
  link set $link up"

TWO_HOSTS_STAGE=second mpirun --allow-run-as-root --host first,second --bind-to none \
  --mca plm_rsh_agent "$self" --mca orte_tmpdir_base /run --mca if_base_do_not_resolve 1 \
  --mca pml ob1 --mca btl self,tcp \
  --mca btl_tcp_if_include $link --mca oob_tcp_if_include $link "$@"
awk -v link="$link:" '$1 == link { print $2 + $10 }' /proc/net/dev
