"""What salt-rs has Salt's interpreter run."""

from salt_rs.host import serve

serve()
