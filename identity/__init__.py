"""Who is who: peers, their accounts and boards, and the installing and feeding of the plugin that uses them."""
