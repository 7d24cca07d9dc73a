"""Who is who: peers, their accounts on each platform, and boards."""
