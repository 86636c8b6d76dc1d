"""Process nodes: stand-ins for the kubelet and the volume provisioner, that run known images as local processes."""
