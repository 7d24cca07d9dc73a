// Tells the server which time zone to show times in.
document.cookie = `hermesbridge_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/admin/; max-age=31536000; samesite=lax`;
