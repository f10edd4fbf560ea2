"""The lab: experiments on a throwaway home, judged by the bytes that went to the provider."""
