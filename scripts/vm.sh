# What scripts/test-vm and scripts/test-systemd share: a guest on Debian's 6.1 kernel with cgroup v2 alone, under QEMU's
# software emulation. It has no network and needs no root. It reads this machine's /usr.
# Fill $work/root/vm, where init is pid 1, then call make_guest and boot_guest.
PATH=$PATH:/usr/sbin:/sbin
vm=$PWD/.tools/vm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/root/{vm/bin,usr,proc,sys,dev,run,root,tmp,var/tmp} "$work/initramfs"
cp -a "$vm"/{bin,lib} "$work/initramfs"
cp -a "$work/initramfs" "$work/root/vm/modules"
printf '#!/vm/modules/bin/busybox sh\nexec /vm/modules/bin/busybox chroot /vm/modules /bin/busybox modprobe "$@"\n' >"$work/root/vm/modprobe"
chmod +x "$work/root/vm/modprobe"
for name in bin sbin lib lib64; do ln -s "usr/$name" "$work/root/$name"; done
# Each test reads much of /etc, which is slow through a share. Only what every user may read is copied.
(cd / && find etc ! -perm -o=r -prune -o -print0 | tar -c --null --no-recursion -T -) | tar -x -C "$work/root"

make_guest() {
	chmod -R u+w,a+rX "$work/root"
	chmod 1777 "$work"/root/{tmp,var/tmp}
	truncate -s 32G "$work/disk"
	mkfs.ext4 -q -O ^has_journal -d "$work/root" "$work/disk"

	# Containers cannot pivot away from an initramfs, so this one only finds the disk.
	cat >"$work/initramfs/init" <<'INIT'
#!/bin/busybox sh
set -e
busybox mkdir -p /dev /proc /new
busybox mount -t devtmpfs dev /dev
busybox mount -t proc proc /proc
busybox modprobe -a virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 loop
echo /vm/modprobe >/proc/sys/kernel/modprobe
busybox mount -t ext4 -o nobarrier,noinit_itable /dev/vda /new
busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 usr /new/usr
exec busybox switch_root /new /vm/init
INIT
	chmod +x "$work/initramfs/init"
	(cd "$work/initramfs" && find . | "$vm/bin/busybox" cpio -o -H newc 2>/dev/null) >"$work/initrd"
}

# boot_guest runs it until it powers off or reboots, and fails unless it printed the given line.
boot_guest() {
	timeout --foreground 15m qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 2 -m 2048 -nodefaults -display none -no-reboot \
		-serial stdio -kernel "$vm/vmlinuz" -initrd "$work/initrd" \
		-append 'console=ttyS0 loglevel=2 panic=-1 cgroup_no_v1=all mitigations=off cryptomgr.notests init_on_alloc=0' \
		-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
		-virtfs local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap \
		</dev/null | sed -u 's/\r$//' | tee "$work/console"
	grep -qx "$1" "$work/console"
}
