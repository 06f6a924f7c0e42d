# The grains that Salt reports on a Linux virtual machine, with a few custom ones at the end.
cwd: /
ip_gw: true
ip4_gw: 10.0.0.1
ip6_gw: false
dns: {nameservers: [10.0.0.53], ip4_nameservers: [10.0.0.53], ip6_nameservers: [], sortlist: [], domain: '', search: [$site.example.com], options: ['ndots:0']}
fqdns: ['$id']
machine_id: '$machine'
master: salt.$site.example.com
server_id: $serial
localhost: '$host'
fqdn: '$id'
host: '$host'
nodename: '$host'
domain: $site.example.com
hwaddr_interfaces: {lo: '00:00:00:00:00:00', eth0: '$mac'}
ip4_interfaces: {lo: [127.0.0.1], eth0: [$ip4]}
ip6_interfaces: {lo: ['::1'], eth0: ['$ip6']}
ip_interfaces: {lo: [127.0.0.1, '::1'], eth0: [$ip4, '$ip6']}
ipv4: [$ip4, 127.0.0.1]
ipv6: ['::1', '$ip6']
fqdn_ip4: [$ip4]
fqdn_ip6: []
kernelparams: [[BOOT_IMAGE, /vmlinuz], [root, UUID=$machine], [ro, null], [console, ttyS0]]
locale_info: {defaultlanguage: en_US, defaultencoding: UTF-8, detectedencoding: utf-8, timezone: UTC}
num_gpus: 0
gpus: []
kernel: Linux
kernelrelease: 6.1.0-$patch-generic
kernelversion: '#1 SMP PREEMPT_DYNAMIC Fri Jul  5 10:34:03 UTC 2024'
cpuarch: x86_64
init: systemd
systemd: {version: '255', features: +PAM +AUDIT +SELINUX +APPARMOR +IMA +SMACK +SECCOMP +GCRYPT -GNUTLS +OPENSSL +ACL +BLKID +CURL +ELFUTILS +FIDO2 +IDN2 +KMOD +LZ4 +XZ +ZLIB +ZSTD}
lsb_distrib_id: $os
lsb_distrib_release: '$release'
os: $os
os_family: $family
oscodename: $os $release
osfullname: $os
osrelease: '$release'
osfinger: $os-$release
osarch: amd64
num_cpus: $cpus
cpu_model: AMD EPYC 7R13 Processor
cpu_flags: [fpu, vme, de, pse, tsc, msr, pae, mce, cx8, apic, sep, mtrr, pge, mca, cmov, pat, pse36, clflush, mmx, fxsr, sse, sse2, ht,
  syscall, nx, mmxext, fxsr_opt, pdpe1gb, rdtscp, lm, constant_tsc, rep_good, nopl, nonstop_tsc, cpuid, extd_apicid, aperfmperf,
  tsc_known_freq, pni, pclmulqdq, ssse3, fma, cx16, pcid, sse4_1, sse4_2, x2apic, movbe, popcnt, aes, xsave, avx, f16c, rdrand,
  hypervisor, lahf_lm, cmp_legacy, cr8_legacy, abm, sse4a, misalignsse, 3dnowprefetch, topoext, ssbd, ibrs, ibpb, stibp, vmmcall,
  fsgsbase, bmi1, avx2, smep, bmi2, invpcid, rdseed, adx, smap, clflushopt, clwb, sha_ni, xsaveopt, xsavec, xgetbv1, clzero, arat]
mem_total: $memory
swap_total: 0
biosversion: 1.16.3
biosvendor: SeaBIOS
biosreleasedate: 04/01/2014
productname: Standard PC (Q35 + ICH9, 2009)
manufacturer: QEMU
serialnumber: SN$serial
uuid: '$machine-0000'
virtual: kvm
ps: ps -efHww
path: /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
systempath: [/usr/local/sbin, /usr/local/bin, /usr/sbin, /usr/bin, /sbin, /bin]
pythonexecutable: /opt/saltstack/salt/bin/python3.10
pythonpath: [/opt/saltstack/salt, /opt/saltstack/salt/lib/python310.zip, /opt/saltstack/salt/lib/python3.10,
  /opt/saltstack/salt/lib/python3.10/lib-dynload, /opt/saltstack/salt/lib/python3.10/site-packages]
pythonversion: [3, 10, 14, final, 0]
saltpath: /opt/saltstack/salt/lib/python3.10/site-packages/salt
saltversion: '3008.4'
saltversioninfo: [3008, 4]
zmqversion: 4.3.4
disks: [sr0]
ssds: [vda]
shell: /bin/sh
transactional: false
efi: false
efi-secure-boot: false
username: root
groupname: root
pid: $pid
gid: 0
uid: 0
zfs_support: false
zfs_feature_flags: false
roles: [$role]
site: $site
id: '$id'
