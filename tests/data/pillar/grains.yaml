id: web1
os: Debian
os_family: Debian
osmajorrelease: 12
fqdn: web1.example.org
roles: [web, cache]
ipv4: [10.0.0.5, 127.0.0.1]
ip4_interfaces: {eth0: [10.0.0.5], lo: [127.0.0.1]}
mem_total: 3950
disks: [{name: sda, size: 20}, {name: sdb, size: 5}]
nothing: null
sly: "{{ 7 * 7 }}{% raise %}"
