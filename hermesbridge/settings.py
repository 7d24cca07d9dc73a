"""Django's settings. The owner's settings are in the database: see `config`. Importing this changes nothing."""

import os
import secrets

from hermesbridge.storage import data_folder
from hermesbridge.storage.data_folder import DatabaseConnection

DEBUG = False
# `storage.database` replaces this with the stored key once the data folder exists.
SECRET_KEY = secrets.token_urlsafe(50)
# The guard checks Host, because the tunnel's name can change while the server runs.
ALLOWED_HOSTS = ["*"]

BRIDGE_APPS = ["hermesbridge", "tools", "identity", "a2a", "molecule"]
INSTALLED_APPS = [
    "hermesbridge.appconfig.CoreConfig",
    *BRIDGE_APPS[1:],
    "hermesbridge.appconfig.OwnerAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "hermesbridge.auth.sessions.KeyedSessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
ROOT_URLCONF = "hermesbridge.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(data_folder.database()),
        "OPTIONS": {
            # A deferred transaction that reads and then writes fails at once instead of waiting its turn.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "factory": DatabaseConnection,
            # FULL: an intent lost to a power cut would be sent twice. secure_delete: erased prompts stay erased.
            # Every thread has a page cache of its own, so each is kept to 500 KiB.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON; "
            "PRAGMA cache_size=-500",
        },
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Browsers share cookies between the ports of a host, so these must not clash with another local project's.
SESSION_COOKIE_NAME = "hermesbridge_session"
CSRF_COOKIE_NAME = "hermesbridge_csrf"
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = "/admin/"
CSRF_COOKIE_SAMESITE = "Strict"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword")
]

# django-oauth-toolkit is not in INSTALLED_APPS, and its own migrations are not used: see `auth.oauth.loader`.
MIGRATION_MODULES = {"oauth2_provider": None}
OAUTH2_PROVIDER_APPLICATION_MODEL = "oauth2_provider.BridgeApplication"
OAUTH2_PROVIDER_GRANT_MODEL = "oauth2_provider.BridgeCode"
OAUTH2_PROVIDER_ACCESS_TOKEN_MODEL = "oauth2_provider.BridgeAccessToken"
OAUTH2_PROVIDER_REFRESH_TOKEN_MODEL = "oauth2_provider.BridgeRefreshToken"
OAUTH2_PROVIDER_ID_TOKEN_MODEL = OAUTH2_PROVIDER_DEVICE_GRANT_MODEL = "oauth2_provider.Unused"
OAUTH2_PROVIDER = {
    "OAUTH2_SERVER_CLASS": "hermesbridge.auth.oauth.toolkit.validator.Server",
    "OAUTH2_VALIDATOR_CLASS": "hermesbridge.auth.oauth.toolkit.validator.Validator",
    "ACCESS_TOKEN_EXPIRE_SECONDS": 3600,
    "COMPLIANT_BCP_RFC9700_TOKEN_STORAGE": True,
    # Claude Code listens on `localhost`, at a new port each time.
    "ALLOW_LOCALHOST_LOOPBACK": True,
    "CIMD_ENABLED": True,
    "CIMD_METADATA_FETCHER": "hermesbridge.auth.oauth.toolkit.registration.DocumentFetcher",
    "CIMD_REGISTRATION_PERMISSION_CLASSES": ["hermesbridge.auth.oauth.toolkit.registration.MayFetch"],
}

USE_I18N = False
USE_TZ = True
TIME_ZONE = "UTC"
# Django is about to overwrite it. `local_time` puts it back.
INHERITED_TZ = os.environ.get("TZ")
FORMAT_MODULE_PATH = "hermesbridge.dashboard.locale"
LOGGING_CONFIG = None
